"""The observables of a conversion: joined, appended and cut with the frames."""
