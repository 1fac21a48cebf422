"""What describes an array: dtypes, devices, shapes and storage types. Also the errors."""
