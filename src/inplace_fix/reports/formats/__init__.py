"""One module per `Format` member, named after it, with `render_report(result) -> str`."""
