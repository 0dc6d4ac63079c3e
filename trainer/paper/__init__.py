"""The papers' own batches and classifier, which their presets put in place of the product's."""
