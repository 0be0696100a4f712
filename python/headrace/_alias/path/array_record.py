from headrace._alias import take_over

take_over(__name__)
