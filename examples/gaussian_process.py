"""Fit a Gaussian process to noisy points of a curve, by the gradient of its marginal likelihood."""

import argparse

import numpy as np
from tqdm import trange

import headrace as hr

NOISE = 0.15


def curve(x):
    return np.sin(2 * x) + 0.4 * x


def observations(count):
    """None lies between 0.5 and 2, where the posterior should widen."""
    random = np.random.default_rng(0)
    x = random.uniform(-4, 2.5, count)
    x += 1.5 * (x > 0.5)
    return x, curve(x) + random.normal(0, NOISE, count)


def plot(path, x, y, grid, mean, deviation):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    band = mean - 2 * deviation, mean + 2 * deviation
    axes.fill_between(grid, *band, alpha=0.25, label="two standard deviations")
    axes.plot(grid, mean, label="posterior mean")
    axes.plot(grid, curve(grid), "k:", label="true curve")
    axes.plot(x, y, "k.", markersize=4, label="observations")
    axes.set(xlabel="x", ylabel="y")
    axes.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=80, help="observations (default: 80)")
    parser.add_argument("--steps", type=int, default=300, help="training steps (default: 300)")
    parser.add_argument("--plot", metavar="FILE", help="draw the posterior")
    options = parser.parse_args()
    if min(options.points, options.steps) < 1:
        parser.error("--points and --steps must be at least 1")

    x, y = observations(options.points)
    # Training their logarithms keeps them positive.
    settings = length, amplitude, noise = hr.unstack(hr.exp(hr.Variable(np.zeros(3))))

    def kernel(a, b):
        return amplitude**2 * hr.exp(-0.5 * hr.square((a[:, None] - b) / length))

    root = hr.linalg.cholesky(kernel(x, x) + noise**2 * np.eye(len(x)))
    whitened = hr.linalg.triangular_solve(root, y[:, None])
    # The negative log marginal likelihood, less a constant.
    loss = 0.5 * hr.reduce_sum(whitened**2) + hr.reduce_sum(hr.log(hr.linalg.diag_part(root)))
    train = hr.train.AdamOptimizer(0.05).minimize(loss)

    queries = hr.placeholder(hr.float64, [None])
    overlap = hr.linalg.triangular_solve(root, kernel(x, queries))
    mean = hr.reduce_sum(overlap * whitened, 0)
    deviation = hr.sqrt(amplitude**2 - hr.reduce_sum(overlap**2, 0))

    grid = np.linspace(-5, 5, 400)
    with hr.Session() as session:
        session.run(hr.global_variables_initializer())
        for _ in (progress := trange(options.steps, desc="fitting", unit="step")):
            progress.set_postfix(loss=f"{session.run([loss, train])[0]:.2f}", refresh=False)
        print("length scale {:.2f}, amplitude {:.2f}, noise {:.3f}".format(*session.run(settings)))
        errors = session.run(mean, {queries: x}) - curve(x)
        posterior = session.run([mean, deviation], {queries: grid})
    print(f"root mean square error at the observations: {np.sqrt(np.mean(errors**2)):.4f}")
    if options.plot:
        plot(options.plot, x, y, grid, *posterior)


if __name__ == "__main__":
    main()
