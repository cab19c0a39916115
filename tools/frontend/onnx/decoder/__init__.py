"""An ONNX decoder with past and present, whose cache stays on the device."""
