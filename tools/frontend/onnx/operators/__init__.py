"""The table of ONNX's operators, and those that no other importer needs."""
