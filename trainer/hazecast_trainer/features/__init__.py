"""A forecast model's features and output stage, as ONNX subgraphs, and the export of the finished graph.

Training runs the same subgraphs to get its feature matrix, so it cannot drift from inference.
In shapes, B is the batch axis, and index 0 of a lead axis is lead 1.
"""
