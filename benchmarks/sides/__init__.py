"""What each library does in a case. A side is an object whose methods give a Work or a figure."""
