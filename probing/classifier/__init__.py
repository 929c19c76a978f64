"""From labelled phrases to a saved classifier: choosing its variant, estimating its score, and using it."""

from pathlib import Path

# Model-labelled terms in their sentences, for the tutorial.
EXAMPLE = Path(__file__).with_name("model_labelled_terms.csv")
# Up to so many examples, and without a split of the user's, `fit` cross-validates.
SMALL_DATA, DEFAULT_FOLDS = 5000, 5
