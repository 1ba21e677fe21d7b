import json
import os

INSTALLED_APPS = ["shop", "jobqueue.contrib.django"]
DATABASES = {"default": json.loads(os.environ["SHOP_DATABASE"])}
