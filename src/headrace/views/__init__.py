"""What listings, `top` and `report` show, and the ways to draw it.

`gather/` reads an instance into plain values. `terminal/`, `page/` and `drawing/` draw those values
and ask the instance nothing themselves. The modules here hold the words that they all share.
"""
