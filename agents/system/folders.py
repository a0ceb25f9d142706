"""The names of the folders that jobs, mounts and appliances must agree on."""

# Where jobs find the appliances.
MOUNT_POINT = "/chirp"
# An appliance's unlisted folder for files on their way in or out, and in it the site's cache.
SITE_FOLDER, CACHE_FOLDER = ".site", "cache"
# Under this unlisted name in the mount, hosts are read over GridFTP. /gridftp is a link to it.
GRIDFTP_FOLDER = ".gridftp"
