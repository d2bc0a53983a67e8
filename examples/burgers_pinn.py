"""Solve Burgers' equation with a physics-informed network (Raissi, Perdikaris and Karniadakis, 2019).

u_t + u u_x = VISCOSITY u_xx for x in [-1, 1] and t in [0, 1], from u = -sin(pi x), with u = 0 at the ends.
"""

import argparse

import numpy as np
from tqdm import trange

import headrace as hr

VISCOSITY, POINTS = 0.01 / np.pi, 2000


def exact(x, t):
    """Cole and Hopf's integrals, by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite.hermgauss(100)
    y = x[..., None] - np.sqrt(4 * VISCOSITY * t)[..., None] * nodes
    heat = weights * np.exp(-np.cos(np.pi * y) / (2 * np.pi * VISCOSITY))
    return -(heat * np.sin(np.pi * y)).sum(-1) / heat.sum(-1)


def solution(x, t):
    """It meets the initial and boundary conditions by its form, so the residual is the only loss."""
    h = hr.concat([x, 2 * t - 1], 1)
    for layer in range(4):
        h = hr.layers.dense(h, 32, hr.tanh, name=f"hidden{layer}")
    return -hr.sin(np.pi * x) + t * (1 - x * x) * hr.layers.dense(h, 1, name="out")


def plot(path, x, found, wanted):
    import matplotlib.pyplot as plt

    figure, (field, cuts) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    figure.colorbar(
        field.imshow(found.T, "RdBu_r", aspect="auto", origin="lower", extent=(0, 1, -1, 1))
    )
    field.set(xlabel="t", ylabel="x", title="u, from the network")
    for row in (25, 50, 100):
        cuts.plot(x, found[row], label=f"t = {row / 100}")
        cuts.plot(x, wanted[row], "k:", label="exact" if row == 100 else None)
    cuts.set(xlabel="x", ylabel="u")
    cuts.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=15000, help="training steps (default: 15000)")
    parser.add_argument("--plot", metavar="FILE", help="draw the solution")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")

    hr.set_random_seed(0)
    # Fresh points in every step, denser near x = 0, where the shock forms.
    spread = hr.random_uniform([POINTS, 1], -1, 1)
    x = hr.placeholder_with_default(0.2 * spread + 0.8 * spread**3, [None, 1])
    t = hr.placeholder_with_default(hr.random_uniform([POINTS, 1]), [None, 1])
    u = solution(x, t)
    u_x, u_t = hr.gradients(u, [x, t])
    loss = hr.reduce_mean(hr.square(u_t + u * u_x - VISCOSITY * hr.gradients(u_x, x)[0]))
    step = hr.train.get_or_create_global_step()
    train = hr.train.AdamOptimizer(
        hr.train.cosine_decay(5e-3, step, options.steps), beta2=0.99
    ).minimize(loss, step)

    with hr.Session() as session:
        session.run(hr.global_variables_initializer())
        for _ in (progress := trange(options.steps, desc="training", unit="step")):
            progress.set_postfix(loss=f"{session.run([loss, train])[0]:.1e}", refresh=False)
        xs, ts = np.meshgrid(np.linspace(-1, 1, 256), np.linspace(0, 1, 101))
        found = session.run(u, {x: xs.reshape(-1, 1), t: ts.reshape(-1, 1)}).reshape(xs.shape)
    wanted = exact(xs, ts)
    print(f"relative error: {np.linalg.norm(found - wanted) / np.linalg.norm(wanted):.4f}")
    if options.plot:
        plot(options.plot, xs[0], found, wanted)


if __name__ == "__main__":
    main()
