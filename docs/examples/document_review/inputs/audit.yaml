folder: invoices
limit: 1000
suppliers: [Harbour Bakery, Northgate Computers]
