"""The paper's Figure 1, for n = 3 and m = 2: two balls, the lattice, their signatures, and τ."""

import itertools

import jax
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Polygon, Rectangle

import qeclipse_jax as qe

DELTA = 1.0
BALLS = qe.Ball(np.array([2.0, 0.9, 1.3]), 0.8), qe.Ball(np.array([-1.0, -0.5, -0.6]), 0.6)
COLORS = ("#1b6ca8", "#d1651a")


def outline(phi, ball):
    """The edge of the ellipse ΦC."""
    angle = np.linspace(0, 2 * np.pi, 4000)
    circle = np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return phi @ ball.center + ball.radius * circle @ np.linalg.cholesky(phi @ phi.T).T


def draw_balls(ax, phi):
    u, v = np.meshgrid(np.linspace(0, 2 * np.pi, 60), np.linspace(0, np.pi, 40))
    sphere = np.stack([np.cos(u) * np.sin(v), np.sin(u) * np.sin(v), np.cos(v)])
    for i, (ball, color) in enumerate(zip(BALLS, COLORS, strict=True), 1):
        surface = ball.center[:, None, None] + ball.radius * sphere
        ax.plot_surface(*surface, color=color, linewidth=0, alpha=0.75)
        ax.text(*(ball.center + np.array([0, 0, ball.radius + 0.3])), f"$C_{i}$", color=color)
        arrow = 1.5 * phi[i - 1] / np.linalg.norm(phi[i - 1])
        ax.quiver(0, 0, 0, *arrow, color="0.1", arrow_length_ratio=0.15)
        ax.text(*(1.2 * arrow), rf"$\varphi_{i}$", zorder=9)
    ax.set(xticklabels=[], yticklabels=[], zticklabels=[], aspect="equal")
    ax.set_title(r"Two balls in $\mathbb{R}^3$, and the rows of $\Phi$", fontsize=10)


def draw_signatures(ax, phi, dither):
    for i, (ball, color) in enumerate(zip(BALLS, COLORS, strict=True), 1):
        edge = outline(phi, ball)
        center = phi @ ball.center
        inside = np.concatenate([center + t * (edge - center) for t in np.linspace(0, 1, 30)])
        corners = DELTA * np.unique(np.floor((inside + dither) / DELTA), axis=0) - dither
        for corner in corners:
            ax.add_patch(Rectangle(corner, DELTA, DELTA, color=color, alpha=0.15, lw=0))
        ax.add_patch(Polygon(edge, color=color, alpha=0.55, lw=0, label=rf"$\Phi C_{i}$"))
        ax.plot(*corners.T, "o", ms=4, color=color, label=rf"$A(C_{i}) - \xi$")
    ax.autoscale()
    limits = ax.get_xlim(), ax.get_ylim()
    for (rule, shift), k in itertools.product(
        zip((ax.axvline, ax.axhline), dither, strict=True), range(-12, 13)
    ):
        rule(k * DELTA - shift, color="0.8", lw=0.6, zorder=0)
    ax.set(xlim=limits[0], ylim=limits[1])
    ax.set_title(r"Signatures on the lattice $\delta\mathbb{Z}^2 - \xi$", fontsize=10)


def draw_margin(ax, phi):
    a, b = BALLS
    result = qe.margin(phi, a, b)
    tau, edge = float(result.tau), outline(phi, qe.Ball(a.center - b.center, a.radius + b.radius))
    ax.add_patch(Polygon(edge, color="#5b4b9a", alpha=0.5, lw=0, label=r"$\Phi(C_1 - C_2)$"))
    for half, dashes, name in (
        (tau, "-", rf"\tau = {tau:.2f}"),
        (DELTA, "--", rf"\delta = {DELTA:g}"),
    ):
        label = rf"$\|y\|_\infty = {name}$"
        ax.add_patch(
            Rectangle((-half, -half), 2 * half, 2 * half, fill=False, ls=dashes, label=label)
        )
    ax.plot(*(phi @ np.asarray(result.z)), "k*", ms=9, label=r"$\Phi z^*$")
    ax.plot(0, 0, "k+")
    ax.set_title(r"$\tau > \delta$: apart for every dither", fontsize=10)


def figure1():
    for seed in itertools.count():
        emb = qe.draw_embedding(jax.random.key(seed), 2, 3, DELTA)
        phi = np.asarray(emb.phi, float)
        # The first draw that is easy to read.
        if np.linalg.cond(phi) < 1.6 and 1.4 < qe.margin(phi, *BALLS).tau < 2:
            break
    figure = Figure(figsize=(9.6, 4.4), layout="constrained")
    draw_balls(figure.add_subplot(131, projection="3d"), phi)
    middle, right = figure.add_subplot(132), figure.add_subplot(133)
    draw_signatures(middle, phi, np.asarray(emb.dither))
    draw_margin(right, phi)
    for ax in (middle, right):
        ax.set(xlabel=r"$\varphi_1^\top x$", ylabel=r"$\varphi_2^\top x$")
        ax.set_aspect("equal", adjustable="box")
        ax.legend(
            fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=2, frameon=False
        )
    return figure
