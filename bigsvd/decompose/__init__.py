"""SVD and PCA: the methods, the choice among them, and the fitted model."""
