"""Django gives each test class to a worker, and each worker a copy of the test database."""

from django.db import connection
from django.test import TestCase

from shop.models import Order


class OrderTests(TestCase):
    def test_an_order_is_saved(self) -> None:
        Order.objects.create(cents=999)
        self.assertEqual([order.cents for order in Order.objects.all()], [999])


class DatabaseTests(TestCase):
    def test_the_workers_database_is_a_clone(self) -> None:
        """Passes only with --parallel, and with pg_clone.intercept on."""
        with connection.cursor() as cursor:
            cursor.execute("SELECT current_setting('pg_clone.origin', true)")
            self.assertTrue(cursor.fetchone()[0])
