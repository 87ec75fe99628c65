"""What the translators of force fields share: one flat form, and its way in and out of a record."""
