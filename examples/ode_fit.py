"""Fit a damped pendulum to noisy angles with SciPy, and get standard errors from the exact Jacobian."""

import numpy as np
from scipy.optimize import least_squares

import tinygrad_perceptron as tp

TIME_STEP, READINGS = 0.05, 200


def angles(params):
    """Integrate θ″ = −stiffness · sin θ − damping · θ′ by the midpoint rule."""
    stiffness, damping, angle = params
    speed, path = 0.0, []

    def acceleration(angle, speed):
        return -stiffness * tp.sin(angle) - damping * speed

    for _ in range(READINGS):
        middle = angle + TIME_STEP / 2 * speed, speed + TIME_STEP / 2 * acceleration(angle, speed)
        angle, speed = angle + TIME_STEP * middle[1], speed + TIME_STEP * acceleration(*middle)
        path.append(angle)
    return np.array(path)


def residuals(params, measured):
    return angles(params) - measured


truth = {"stiffness": 9.81, "damping": 0.3, "first angle": 1.2}
measured = angles(truth.values()) + np.random.default_rng(0).normal(0, 0.05, READINGS)

fit = least_squares(tp.jit(residuals), [9.0, 0.5, 1.0], jac=tp.jit(tp.jacobian(residuals)), args=(measured,))

# The covariance of a least-squares estimate is s² (JᵀJ)⁻¹.
noise_variance = fit.fun @ fit.fun / (READINGS - len(truth))
errors = np.sqrt(np.diag(noise_variance * np.linalg.inv(fit.jac.T @ fit.jac)))
for (name, true), estimate, error in zip(truth.items(), fit.x, errors):
    print(f"{name:<12} {estimate:.4f} +/- {error:.4f}   (true: {true})")
