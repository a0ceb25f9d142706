"""Files on another host's appliance, as the mount and the site cache use them.

They come with read-ahead, retries and fail-over.
"""
