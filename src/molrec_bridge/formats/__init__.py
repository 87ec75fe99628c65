"""The file formats that the converter reads and writes."""
