"""The abstract domain: values, storage, trace events, path conditions and interpreter state."""
