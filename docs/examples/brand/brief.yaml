name: Tidewater Coffee
product: fresh roasted coffee by the sea
audience: surfers and early risers
mood: calm, warm and friendly
