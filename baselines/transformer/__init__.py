"""BERT, and any other transformer on the Hugging Face hub or in a folder."""
