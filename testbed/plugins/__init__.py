"""The classes that users subclass, the views that their policies are given, and the loader that finds them."""
