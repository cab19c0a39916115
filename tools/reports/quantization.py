"""The errors of a quantized model, as a table."""

from rich.text import Text

from weftcore.reports.document import Report
from weftcore.reports.terminal import print_tables, ruled_table
from weftcore.reports.text import printable


def print_quantization(report: Report) -> None:
    layers = report["layers"]
    figures = ["error"] if layers[0]["sensitivity"] is None else ["error", "sensitivity"]
    table = ruled_table()
    table.add_column("Layer", overflow="fold")
    table.add_column("Operator", no_wrap=True)
    table.add_column("Weights", no_wrap=True)
    for figure in figures:
        table.add_column(figure.capitalize(), justify="right", no_wrap=True)
    for layer in layers:
        errors = (f"{layer[figure]:.2%}" for figure in figures)
        table.add_row(Text(printable(layer["name"])), layer["operator"], layer["weights"], *errors)
    table.add_section()
    for output in report["outputs"]:
        table.add_row(Text(printable(output["name"])), "output", "", f"{output['error']:.2%}")
    kept = sum(layer["weights"] == "float" for layer in layers)
    summary = (
        f"{len(layers) - kept} of {len(layers)} layers quantized, with {report['method']} "
        "calibration. Errors are relative to the float model, on the calibration data."
    )
    print_tables(table, summary)
