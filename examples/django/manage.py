"""A shop on PostgreSQL. It finds the database through PGHOST and the like, and Redis through REDIS_URL.

pip install ../../python django "psycopg[binary]" gunicorn
python manage.py migrate
gunicorn --workers 4 --preload shop.wsgi
curl -d name=Anchor -d price=1250 localhost:8000/products/1
curl localhost:8000/products/1 localhost:8000/
"""

import os

from django.core.management import execute_from_command_line

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
execute_from_command_line()
