"""What people see: tables, descriptions and progress."""
