"""The prediction job: from an input folder to results, their records, a table and a page."""
