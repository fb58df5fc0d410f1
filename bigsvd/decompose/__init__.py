"""SVD and PCA: ``fitting`` states a problem, ``planning`` picks a method, ``solving`` runs it."""
