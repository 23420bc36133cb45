"""The prediction job: from an input folder to results, their records, a table and a page.

Start at job.py. It finds the inputs, asks tasks.py what each needs, and has saving.py write the result.
"""
