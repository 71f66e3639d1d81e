"""The HTML report: `gather` turns an instance into plain values, and `page` those into HTML."""
