"""The JSON of a saved program, reduced to what cannot run code.

PyTorch trusts that text. It evaluates symbolic sizes and guards as Python, pastes names into
source that it executes, imports the modules that containers name, and calls any function that a
node names. So every string must have the form that its field calls for, by default a name's.
"""

import ast
import json
import re
from functools import reduce
from typing import Any

import torch
from torch.utils._sympy import functions

from weftcore.golden.spec.errors import Error

# Infinite floats are strings too.
_NAME = re.compile(r"\w*|-Infinity")
_PATH = re.compile(r"[\w.\-+/:@ ]*")
_TEXT = re.compile(r"[^'\"\\\x00-\x1f]*")
_FORMS = {
    **dict.fromkeys(["parameter_name", "buffer_name", "tensor_constant_name"], _PATH),
    **dict.fromkeys(["as_string", "as_strings"], _TEXT),
}
_KEPT = "graph_module", "opset_version", "range_constraints", "schema_version", "verifiers"
# Of a node's notes, only the paths of its modules are needed, to name its layers.
_MODULE_STACK = "nn_module_stack"
_STACK = re.compile(r"[\w.\-+/:@ ,;<>]+")

_ATEN = re.compile(r"torch\.ops\.(aten|prims)\.\w+\.\w+")
_OTHER_TARGETS = re.compile(
    r"torch\.ops\.higher_order\.wrap_with_(set_grad_enabled|autocast)"
    r"|torch\.sym_(int|float|ite|max|min|not|sqrt|sum)|math\.(ceil|floor|trunc)"
    r"|_operator\.(getitem|add|sub|mul|truediv|floordiv|mod|pow|neg|pos|abs|[lr]shift"
    r"|eq|ne|[lg][te]|and_|or_|not_)"
)
_SIZE_FUNCTIONS = {
    *("Symbol", "Integer", "Rational", "Float", "Add", "Mul", "Pow", "Abs", "Max", "Min"),
    *("Equality", "Unequality", "LessThan", "StrictLessThan", "GreaterThan", "StrictGreaterThan"),
    *("And", "Or", "Not", "Piecewise", "ExprCondPair", "floor", "ceiling", *functions.__all__),
}
_SIZE_ATOM = re.compile(r"true|false|oo|int_oo|[a-z]{1,3}\d+|[-+\d.e]+")
_SEQUENCES = "builtins.tuple", "builtins.list"


def inert(saved: dict[str, Any]) -> dict[str, Any]:
    """With no guards, and with plain containers for the inputs and outputs. Or an `Error`."""
    module = dict(saved["graph_module"])
    signature = module.pop("module_call_graph")[0]["signature"]
    fields = module.pop("treespec_namedtuple_fields", {})
    kept = {key: saved[key] for key in _KEPT} | {"graph_module": module}
    program = _checked(kept, "")

    trees = {key: _plain(json.loads(signature[key])[1], fields) for key in ("in_spec", "out_spec")}
    _, keywords = trees["in_spec"]["children_spec"]
    _checked(json.loads(keywords["context"]), "keyword")
    names = _checked(signature.get("forward_arg_names"), "argument")
    own = {"inputs": [], "outputs": [], "forward_arg_names": names}
    own |= {key: json.dumps([1, tree]) for key, tree in trees.items()}
    program["graph_module"]["module_call_graph"] = [{"fqn": "", "signature": own}]
    return program


def _checked(value: Any, field: str) -> Any:
    if isinstance(value, list):
        return [_checked(item, field) for item in value]
    if isinstance(value, dict):
        if field == "metadata" and all(isinstance(item, str) for item in value.values()):
            paths = value.get(_MODULE_STACK, "")
            return {_MODULE_STACK: paths} if _STACK.fullmatch(paths) else {}
        return {key: _checked(item, key) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    if field in ("target", "as_operator"):
        if not _only_computes(value):
            raise Error(f"it calls {value!r:.80}, which is no tensor operator of PyTorch's own")
    elif field == "expr_str":
        if not _is_size(size := ast.parse(value, mode="eval").body):
            raise _could_run(value, "size")
        # sympy joins lines before it parses, so it could read the original text otherwise.
        return ast.unparse(size)
    elif not _FORMS.get(field, _NAME).fullmatch(value):
        raise _could_run(value, field)
    return value


def _could_run(text: object, field: str) -> Error:
    return Error(f"its graph has the {field} {text!r:.80}, which PyTorch could run as code")


def _only_computes(target: str) -> bool:
    """TorchScript's built-ins, such as `save`, lie among ATen's operators but have no kernel."""
    if not _ATEN.fullmatch(target):
        return bool(_OTHER_TARGETS.fullmatch(target))
    operator = reduce(lambda x, name: getattr(x, name, None), target.split(".")[1:], torch)
    return (
        isinstance(operator, torch._ops.OpOverload)
        and torch._C._dispatch_has_kernel(operator.name())
        and operator.name().partition(".")[0] not in ("aten::from_file", "aten::_print")
    )


def _is_size(node: ast.expr) -> bool:
    """Whether it is arithmetic as sympy's `srepr` writes it, which evaluates strings as well."""
    match node:
        case ast.Call(ast.Name(name), arguments, keywords) if name in _SIZE_FUNCTIONS:
            return all(map(_is_size, [*arguments, *(keyword.value for keyword in keywords)]))
        case ast.UnaryOp(ast.USub(), operand):
            return _is_size(operand)
        case ast.Name(text) | ast.Constant(str(text)):
            return bool(_SIZE_ATOM.fullmatch(text))
        case _:
            return isinstance(node, ast.Constant) and isinstance(node.value, int | float)


def _plain(tree: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """A container with named fields becomes a dictionary, so that its class is not needed."""
    children = [_plain(child, fields) for child in tree["children_spec"]]
    kind, context = tree["type"], tree["context"]
    if kind is None or kind in _SEQUENCES:
        return {"type": kind, "context": kind and "null", "children_spec": children}
    if kind == "collections.namedtuple":
        keys = fields[context]["field_names"]
    elif kind == "collections.defaultdict":
        keys = context["dict_context"]
    else:
        keys = json.loads(context)
    # A dataclass lists its fields that have a value, and then those that are None.
    if isinstance(keys, list) and keys and isinstance(keys[0], list):
        keys = keys[0]
    if not isinstance(keys, list) or len(keys) != len(children):
        raise Error(f"it takes or returns a {kind!r:.80}, whose fields have no names in the file")
    for key in keys:
        if not (isinstance(key, str | int) and _TEXT.fullmatch(str(key))):
            raise _could_run(key, "key")
    return {"type": "builtins.dict", "context": json.dumps(keys), "children_spec": children}
