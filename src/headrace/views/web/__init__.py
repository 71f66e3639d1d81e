"""The live page. A request passes `gate`, and `app` has one of `pages` or `actions` answer it.

Every view is plain HTML at an address of its own. `assets/live.js` fetches that address again and
again, and patches what has changed.
"""
