"""A grid of multiply-accumulate cells, in either of two dataflows."""

from typing import Any

from amaranth import Module, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec import timing
from weftcore.golden.spec.checks import whole_number
from weftcore.golden.spec.errors import Error
from weftcore.hdl.array.output_stationary import add_output_stationary
from weftcore.hdl.array.weight_stationary import add_weight_stationary

_GRIDS = {"weight": add_weight_stationary, "output": add_output_stationary}


class SystolicArray(wiring.Component):
    """Multiplies matrices of integers in a grid whose cells keep the weights, or keep the sums.

    With `dataflow` "weight", sums[n] = addends[n] + Σ values[k] × tile[k, n] for each input:

    weights : stream in
        A tile is `rows` weight vectors, vector k holding tile[k, :]; or, with `transposed`, `cols`
        vectors, vector n holding tile[:, n]. It loads into the spare registers while inputs flow.
    inputs : stream in
        `rows` activations. `swap` marks the first vector for the next tile, and waits until that
        tile is whole. A tile that gets at least as many inputs as it has weight vectors is followed
        by the next with no gap.
    sums : stream out
        An input's `cols` sums, with its `tag`, `latency` cycles after it.

    With `dataflow` "output", the cells sum one block d = a @ b + c of `rows` × `cols` results:

    inputs, weights : streams in
        For each term k, a[:, k] and b[k, :], which are taken together. `last` on the input ends the
        block, and waits until `rows` cycles after the `last` before it.
    addend_rows : stream in
        If the last input has `add`, the rows of c, each as its sums leave the grid.
    sums : stream out
        The rows of d, one per cycle from `latency` cycles after the last input, with that input's
        `tag`. `last` marks the last row.

    Sums wrap at `sum_bits`. Each vector says whether its values are `signed`. With `int4`, it can
    also be `packed`: a value is then two of half the width, and a cell adds both products. With
    `zero_points`, values that are not packed have their `zeros` subtracted. Without `addends`, sums
    start at 0. While a sum waits for `ready`, the whole array holds still and takes nothing. With
    "output" it does so once another row is behind that sum.
    """

    weights: Any
    inputs: Any
    addend_rows: Any
    sums: Any

    def __init__(
        self,
        rows: int = 16,
        cols: int = 16,
        *,
        dataflow: str = "weight",
        operand_bits: int = 8,
        sum_bits: int = 32,
        int4: bool = False,
        zero_points: bool = False,
        addends: bool = True,
        tag_shape: Any = 0,
    ) -> None:
        rows, cols = whole_number("rows", rows, 2, 64), whole_number("cols", cols, 2, 64)
        operand_bits = whole_number("operand_bits", operand_bits, 2, 32)
        sum_bits = whole_number("sum_bits", sum_bits, 2, 64)
        if int4 and operand_bits != 8:
            raise Error(f"int4 packs two values into 8 bits, but operand_bits is {operand_bits}")
        if not isinstance(dataflow, str) or dataflow not in _GRIDS:
            raise Error(f"dataflow must be 'weight' or 'output', not {dataflow!r}")
        self.rows, self.cols, self.dataflow = rows, cols, dataflow
        self.operand_bits, self.sum_bits = operand_bits, sum_bits
        self.int4, self.zero_points, self.addends = int4, zero_points, addends
        self.latency = timing.array_latency(rows, cols)

        sums = data.ArrayLayout(signed(sum_bits), cols)
        inputs, results = self._operand_fields(rows), {"values": sums, "tag": tag_shape}
        if dataflow == "weight":
            weights = {**self._operand_fields(max(rows, cols)), "transposed": 1}
            inputs |= {"swap": 1, "tag": tag_shape} | ({"addends": sums} if addends else {})
        else:
            weights = self._operand_fields(cols)
            inputs |= {"last": 1, "tag": tag_shape} | ({"add": 1} if addends else {})
            results["last"] = 1
        ports = {"weights": In(_stream(weights)), "inputs": In(_stream(inputs))}
        if "add" in inputs:
            ports["addend_rows"] = In(_stream({"values": sums}))
        super().__init__(ports | {"sums": Out(_stream(results))})

    def _operand_fields(self, count: int) -> dict[str, Any]:
        values = data.ArrayLayout(self.operand_bits, count)
        fields: dict[str, Any] = {"values": values, "signed": 1}
        if self.zero_points:
            fields["zeros"] = values
        if self.int4:
            fields["packed"] = 1
        return fields

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        _GRIDS[self.dataflow](m, self)
        return m


def _stream(fields: dict[str, Any]) -> stream.Signature:
    return stream.Signature(data.StructLayout(fields))
