"""Reading tables as spreadsheets save them: headings, units, numbers, dates and rows of totals."""
