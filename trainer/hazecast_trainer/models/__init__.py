"""Learning algorithms that are independent of air quality: regressors, feature selection and ONNX graphs."""
