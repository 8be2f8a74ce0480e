"""Saved policies: TF-Agents SavedModels that need neither the agent's code nor its config."""

# Here, so that the command line can list them without importing NumPy.
EXPORT_FORMATS = ("saved_model", "tflite", "onnx")
