"""HTML with inline SVG, made from the fields of a panorama: the web page and the reports."""
