"""What a value means, however it is spelled: ids, dates, numbers, clinical context and results."""
