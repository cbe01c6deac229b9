"""What tasks and transfers cost, the policies that go by that, and descriptions of machines."""
