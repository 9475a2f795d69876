"""Follows a shop's orders and customers, keeps the joined rows in PostgreSQL, and serves them page by page.

Run it with `uvicorn order_service:api`.
"""

import os
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from thalweg import service
from thalweg.dsl import DeadLetter, Debezium, Topic, Topology
from thalweg.sql import SqlTable

NAME = os.environ.get("SHOP", "shop")
"""The connector's `topic.prefix`."""
BROKERS = os.environ.get("THALWEG_BROKERS", "localhost:9092")
STATE_DIR = os.environ.get("THALWEG_STATE_DIR", "thalweg-state")
PEER_ADDRESS = os.environ.get("THALWEG_HTTP")
"""Where the other instances of this service ask for their part of a page."""
DATABASE_URL = os.environ.get("DATABASE_URL", "postgresql://localhost/reports")


class Customer(BaseModel):
    name: str
    country: str = Field(pattern="^[A-Z]{2}$")


class Order(BaseModel):
    id: int
    customer_id: int
    cents: int = Field(ge=0)


class OrderDetails(BaseModel):
    id: int
    cents: int
    customer: str
    country: str


class Page(BaseModel):
    orders: list[OrderDetails]
    next: int | None
    """The `start` of the next page, if there is one."""


def with_customer(order: Order, customer: Customer) -> OrderDetails:
    return OrderDetails(id=order.id, cents=order.cents, customer=customer.name, country=customer.country)


CUSTOMERS = Topic(f"{NAME}.public.customers", key=int, value=Debezium(Customer))
ORDERS = Topic(f"{NAME}.public.orders", key=int, value=Debezium(Order))
REJECTED = DeadLetter(f"{NAME}-rejected")

app = Topology(f"{NAME}-order-details")
customers = app.table(CUSTOMERS, name="customers", on_error=REJECTED)
orders = app.table(ORDERS, name="orders", on_error=REJECTED)
details = orders.join_on(customers, lambda order: order.customer_id, with_customer, name="details")
details.deliver(SqlTable(DATABASE_URL, "order_details", key="id"), name="report")
app.expose(details)

routes = service.AsgiRoutes()


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncGenerator[dict[str, service.Running]]:
    async with service.start(app, brokers=BROKERS, state_dir=STATE_DIR, http=PEER_ADDRESS, routes=routes) as running:
        yield {"running": running}


def details_view(request: Request) -> service.View[int, OrderDetails | None]:
    running: service.Running = request.state.running
    return running.store(details, timeout=10)


Details = Annotated[service.View[int, OrderDetails | None], Depends(details_view)]

api = FastAPI(lifespan=lifespan)
api.mount("/thalweg", routes)


@api.get("/orders")
async def list_orders(view: Details, start: int | None = None, limit: Annotated[int, Query(ge=1, le=500)] = 50) -> Page:
    # One more than the page holds, to learn where the next begins.
    found = [order async for _, order in view.aitems(start=start, limit=limit + 1) if order]
    return Page(orders=found[:limit], next=found[limit].id if len(found) > limit else None)


@api.get("/orders/{number}")
async def get_order(view: Details, number: int) -> OrderDetails:
    if order := await view.aget(number):
        return order
    raise HTTPException(404, "there is no such order")


@api.exception_handler(service.NotReadyError)
async def try_again(_: Request, error: service.NotReadyError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 503, {"Retry-After": "1"})
