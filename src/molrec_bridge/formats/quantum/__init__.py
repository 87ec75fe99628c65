"""The files of electronic-structure programs that have no package of their own."""
