"""Figures as plain data (`plots`), and the code that draws them (`drawing`)."""
