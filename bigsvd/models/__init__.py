"""What decompositions and imputers share: diagnostics, an id, and printed and stored forms."""
