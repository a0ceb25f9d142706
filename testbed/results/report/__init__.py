"""The page report.html and its figures."""
