"""The code behind a run: finding it, loading it and telling its versions apart."""
