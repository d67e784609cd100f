"""File extensions, for when a file's content cannot be read to tell its type."""

IMAGE_EXTENSIONS = {
    *(".avif", ".bmp", ".dpx", ".exr", ".heic", ".heif", ".hif", ".jfif", ".jp2", ".jpeg", ".jpg"),
    *(".pgm", ".png", ".ppm", ".tga", ".tif", ".tiff", ".webp"),
}
VIDEO_EXTENSIONS = {
    *(".3gp", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".gif", ".m1v", ".m2t", ".m2ts"),
    *(".m2v", ".m4v", ".mkv", ".mod", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".nut"),
    *(".ogg", ".ogm", ".ogv", ".rm", ".rmvb", ".tod", ".ts", ".vob", ".vro", ".webm", ".wmv"),
    *(".wtv", ".y4m"),
}
SCRIPT_EXTENSION = ".vpy"
