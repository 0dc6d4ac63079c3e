"""The trunk on a frame of any shape, and from its patches to boxes. docs/finding.md explains each step."""

import onnx
from onnx import TensorProto

from onlearn.trainer.network.graphs.linear import Rows, linear
from onlearn.trainer.network.graphs.transformer import TransformerGraph

STEPS_A_PATCH = 3
NEIGHBOURHOOD = 5 * STEPS_A_PATCH
LEAST_INSIDE, INSIDE_SHARE = 0.25, 0.62
LEAST_CORE, CORE_SHARE = 0.15, 0.65
JOINING_ROUNDS = 8
GROWING_STEPS = 8 * STEPS_A_PATCH
EVEN_ODDS, ODDS_UNIT = 0.45, 0.1  # of a core's peak


class FinderGraph(TransformerGraph):
    """Its input `frame` is uint8 `[height, width, 3]`, each side a whole number of patches."""

    def frame_to_patches(self) -> onnx.ModelProto:
        return self.model(self._patches(), "patches", ["rows", "columns", self.width])

    def frame_to_boxes(self) -> onnx.ModelProto:
        """`boxes` are left, top, right and bottom, as shares of the frame's sides.

        The patch readout is an input, so that one graph serves every snapshot.
        """
        patches = self._patches()
        readout = self.input("readout", TensorProto.FLOAT, [self.width + 1, 2])
        with_ones = self.node("Pad", patches, self.constant([0, 0, 0, 0, 0, 1]), self.number(1))
        return self._boxes(self.node("MatMul", with_ones, readout))

    def maps_to_boxes(self) -> onnx.ModelProto:
        return self._boxes(self.input("maps", TensorProto.FLOAT, ["rows", "columns", 2]))

    def _patches(self) -> str:
        """The trunk's tokens by position, each normalised."""
        patch = self.stem.patch_embed.patch_size[0]
        frame = self.input("frame", TensorProto.UINT8, ["height", "width", 3])
        grid = self.node("Div", self.node("Shape", frame, end=2), self.constant(patch))
        rows, columns = (self._slice(grid, slice(axis, axis + 1), 0) for axis in (0, 1))
        by_patch = self.node(
            "Concat", rows, self.constant([patch]), columns, self.constant([3 * patch]), axis=0
        )
        cells = self.node("Transpose", self.node("Reshape", frame, by_patch), perm=[0, 2, 1, 3])
        pixels = self.node("Cast", self.reshape(cells, 1, -1, 3 * patch**2), to=TensorProto.FLOAT)

        weight, black = self._stem()
        square = self.weight(black[self.prefix :].T.reshape(1, self.width, self.side, self.side))
        positions = self.reshape(self._resized(square, grid), 1, self.width, -1)
        tokens = self.node(
            "Add", linear(self, Rows(pixels), weight), self.node("Transpose", positions, perm=[0, 2, 1])
        )
        tokens = self.node("Concat", self.weight(black[None, : self.prefix]), tokens, axis=1)
        for layer in self.trunk.layers[1:]:
            tokens = self._block(tokens, layer.block)
        patches = self._norm(self._slice(tokens, slice(self.prefix, 2**31), 1), 1e-5)
        shape = self.node("Concat", grid, self.constant([self.width]), axis=0)
        return self.node("Reshape", self._times(patches, self.rotation.T), shape)

    def _boxes(self, maps: str) -> onnx.ModelProto:
        """Each core is a thing, and takes the part of the inside map that is nearest to it."""
        sides = self.node("Mul", self.node("Shape", maps, end=2), self.constant(STEPS_A_PATCH))
        planes = self.node("Unsqueeze", self.node("Transpose", maps, perm=[2, 0, 1]), self.constant([0]))
        inside, core = (self._resized(self._slice(planes, slice(n, n + 1), 1), sides) for n in (0, 1))
        # Both limits follow the neighbourhood's best, since a small or unfamiliar thing is fainter.
        best_inside = self.node("Min", self._largest(inside, NEIGHBOURHOOD), self.number(1))
        is_inside = self._exceeds(inside, best_inside, INSIDE_SHARE, LEAST_INSIDE)
        is_core = self._exceeds(core, self._largest(core, NEIGHBOURHOOD), CORE_SHARE, LEAST_CORE)

        count = self.node("Size", core)
        places = self.node("Range", self.constant(0), count, self.constant(1))
        owners = self._components(self.node("Mul", is_inside, is_core), places)
        for _ in range(GROWING_STEPS):
            reached = self.node("Mul", self._largest(owners, 3), is_inside)
            owners = self.node("Where", self.node("Greater", owners, self.number(0)), owners, reached)
        return self._extents(self._indices(owners), self.reshape(core, -1, 1), places, sides)

    def _components(self, mask: str, places: str) -> str:
        """For each pixel of `mask`, the last place in its connected part, and elsewhere 0.

        Each round hooks a part's root onto its largest neighbour, as Shiloach and Vishkin do.
        """
        shape = self.node("Shape", mask)
        owners = self.node("Mul", self.node("Reshape", self._floats(places), shape), mask)
        for _ in range(JOINING_ROUNDS):
            offered = self.reshape(self.node("Mul", self._largest(owners, 3), mask), -1)
            offered = self.node("Mul", offered, self.node("Sign", self.reshape(owners, -1)))
            hooked = self.node("ScatterElements", offered, self._indices(owners), offered, reduction="max")
            for _ in range(2):
                hooked = self.node("Gather", hooked, self._indices(hooked))
            owners = self.node("Reshape", hooked, shape)
        return owners

    def _extents(self, owners: str, core: str, places: str, sides: str) -> onnx.ModelProto:
        column = self.reshape(places, -1, 1)
        height, width = (self._slice(sides, slice(axis, axis + 1), 0) for axis in (0, 1))
        corner = self._floats(
            self.node("Concat", self.node("Mod", column, width), self.node("Div", column, width), axis=1)
        )
        size = self._floats(self.node("Concat", width, height, axis=0))
        far_corner = self.node("Div", self.node("Add", corner, self.number(1)), size)
        # With the near corner negated, one maximum gives all four sides and the peak.
        values = self.node(
            "Concat", self.node("Neg", self.node("Div", corner, size)), far_corner, core, axis=1
        )
        targets = self.node("Expand", self.reshape(owners, -1, 1), self.node("Shape", values))
        largest = self.node("ScatterElements", values, targets, values, reduction="max")
        is_root = self.node(
            "And", self.node("Equal", owners, places), self.node("Greater", owners, self.constant(0))
        )
        found = self.node("Compress", largest, is_root, axis=0)
        self.output(self.node("Abs", self._slice(found, slice(4), 1)), "boxes", ["found", 4])
        peaks = self.node("Sub", self.node("Gather", found, self.constant(4), axis=1), self.number(EVEN_ODDS))
        return self.model(
            self.node("Sigmoid", self.node("Div", peaks, self.number(ODDS_UNIT))), "objectness", ["found"]
        )

    def _exceeds(self, value: str, best: str, share: float, least: float) -> str:
        limit = self.node("Max", self.node("Mul", best, self.number(share)), self.number(least))
        return self._floats(self.node("Greater", value, limit))

    def _largest(self, plane: str, side: int) -> str:
        for kernel in ([side, 1], [1, side]) if side > 3 else ([side, side],):
            plane = self.node("MaxPool", plane, kernel_shape=kernel, pads=2 * [n // 2 for n in kernel])
        return plane

    def _resized(self, planes: str, sides: str) -> str:
        sizes = self.node("Concat", self.node("Shape", planes, end=2), sides, axis=0)
        return self.node("Resize", planes, "", "", sizes, mode="cubic")

    def _floats(self, value: str) -> str:
        return self.node("Cast", value, to=TensorProto.FLOAT)

    def _indices(self, plane: str) -> str:
        return self.node("Cast", self.reshape(plane, -1), to=TensorProto.INT64)
