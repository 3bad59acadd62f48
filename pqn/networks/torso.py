"""From a batch of observations of any structure to a batch of feature vectors."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pqn.config import Config
from pqn.networks.layers import KERNEL, LayerNorm, PatchConv, Standardize
from pqn.rewrite.barrier import stored_on_a_cpu
from pqn.td.masks import without_mask

LARGEST_GRID = 16 * 16
"""A grid with more cells is first halved by strided convolutions."""


class Torso(nn.Module):
    """Convolutions on images, then dense layers on everything, each normalised and rectified.

    The fields are `Config`'s. `categories` has an entry for each leaf of the observation: its number
    of values if it is an index, to be one-hot encoded, and otherwise 0.
    """

    hidden_sizes: tuple[int, ...] = (128, 128)
    norm: str = "layer"
    conv_filters: int = 16
    normalize_input: bool = False
    input_scale: float = 1.0
    init_name: str = "lecun"
    precision: str = "float32"
    categories: tuple[int, ...] = ()

    @classmethod
    def from_config(cls, config: Config, categories: tuple[int, ...]) -> "Torso":
        return cls(
            config.hidden_sizes,
            config.norm,
            config.conv_filters,
            config.normalize_input,
            config.input_scale,
            config.init,
            config.precision,
            categories,
            parent=None,
        )

    @nn.nowrap
    def inputs(self, observation: Any) -> tuple[list[Array], list[Array]]:
        """The images as [batch, height, width, channels] and the rest as [batch, size], unscaled."""
        leaves = jax.tree.leaves(without_mask(observation))
        images, vectors = [], []
        for leaf, categories in zip(leaves, self.categories or [0] * len(leaves), strict=True):
            shape = leaf.shape[1:]
            if categories:
                vectors.append(
                    (leaf[..., None] == jnp.arange(categories)).reshape(leaf.shape[0], -1).astype(jnp.float32)
                )
            elif self.conv_filters and is_image(shape):
                images.append(leaf.reshape(leaf.shape[0], *shape[:2], -1))
            else:
                vectors.append(leaf.reshape(leaf.shape[0], math.prod(shape)))
        return images, vectors

    @nn.compact
    def __call__(self, observation: Any, train: bool = False, extra: Array | None = None) -> Float[Array, "b f"]:
        """`extra` joins the input of the first dense layer as it is."""
        images, vectors = self.inputs(observation)
        parts = [
            self._convolve(self._prepare(x, self.input_scale, f"image_{i}", train), i, train)
            for i, x in enumerate(images)
        ]
        scale = 1 if images else self.input_scale
        parts += [self._prepare(x, scale, f"vector_{i}", train) for i, x in enumerate(vectors)]
        x = jnp.concatenate(parts if extra is None else [*parts, extra], -1)
        for i, width in enumerate(self.hidden_sizes):
            dense = nn.Dense(width, kernel_init=self._initializer, dtype=self.precision, name=f"dense_{i}")
            x = self._activate(dense(x), f"dense_{i}_norm", train)
        return x

    @property
    def _initializer(self) -> jax.nn.initializers.Initializer:
        return nn.initializers.he_normal() if self.init_name == "he" else nn.initializers.lecun_normal()

    @nn.nowrap
    def _prepare(self, x: Array, scale: float, name: str, train: bool) -> Array:
        x = x.astype(jnp.float32) * scale
        if self.normalize_input:
            x = Standardize(name=f"{name}_norm")(x, train)
        return x

    @nn.nowrap
    def _convolve(self, x: Array, image: int, train: bool) -> Array:
        # Stored as a matrix on both sides, the transpose is one quick pass.
        columns = stored_on_a_cpu(stored_on_a_cpu(x.reshape(x.shape[0], -1)).T)
        x, layer, stride = columns.reshape(*x.shape[1:], x.shape[0]), 0, 2
        while stride > 1:
            height, width = x.shape[:2]
            stride = 2 if height * width > LARGEST_GRID and min(height, width) > 2 * KERNEL else 1
            name = f"conv_{image}_{layer}"
            x = PatchConv(
                self.conv_filters, stride, self._initializer, self.precision, self.norm == "layer", name=name
            )(x)
            x = self._activate(x, f"{name}_norm", train, grid=True)
            layer += 1
        return x.reshape(-1, x.shape[3]).T

    @nn.nowrap
    def _activate(self, x: Array, name: str, train: bool, grid: bool = False) -> Array:
        x = x.astype(jnp.float32)
        if self.norm == "layer":
            x = LayerNorm(grid, name=name)(jax.lax.collapse(x, 0, 2) if grid else x).reshape(x.shape)
        elif self.norm == "batch":
            x = nn.BatchNorm(not train, 2 if grid else -1, name=name)(x)
        return nn.relu(x)


def is_image(shape: tuple[int, ...]) -> bool:
    """Height × width × channels, or a plane too large to be better off flattened."""
    large_plane = len(shape) == 2 and math.prod(shape) > 4 * LARGEST_GRID
    return (len(shape) == 3 or large_plane) and min(shape[:2]) >= KERNEL
