from django.db import models


class Order(models.Model):
    cents: "models.IntegerField[int, int]" = models.IntegerField()
