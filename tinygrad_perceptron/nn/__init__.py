"""Models and their training. Start with perceptron.py: nothing here computes a derivative."""
