CREATE EXTENSION postgis;

CREATE TABLE places (
    id serial PRIMARY KEY,
    parcel geometry(Polygon, 4326), centre geometry(Point, 4326), entrance geometry(Point, 4326), globe geography(Point)
);
CREATE INDEX places_gist ON places USING gist (parcel);
CREATE INDEX places_spgist ON places USING spgist (centre);
CREATE INDEX places_brin ON places USING brin (entrance);
CREATE INDEX places_geography ON places USING gist (globe);

CREATE PROCEDURE churn() LANGUAGE sql AS $$
    INSERT INTO places (parcel, centre, entrance, globe)
    SELECT ST_Buffer(spot, 0.4, 2), spot, spot, spot::geography
    FROM generate_series(1, 1500) n, ST_SetSRID(ST_MakePoint(n % 61, n % 53), 4326) spot;
    UPDATE places SET centre = ST_Translate(centre, 0.5, 0) WHERE id % 11 = 0;
    DELETE FROM places WHERE id % 13 = 0;
$$;

INSERT INTO probes VALUES
    ('places_gist', $$SELECT id FROM places WHERE ST_Intersects(parcel, ST_MakeEnvelope(5, 5, 15, 15, 4326))$$),
    ('places_spgist', $$SELECT id FROM places WHERE centre && ST_MakeEnvelope(5, 5, 15, 15, 4326)$$),
    ('places_brin', $$SELECT id FROM places WHERE entrance && ST_MakeEnvelope(5, 5, 15, 15, 4326)$$),
    ('places_geography', $$SELECT id FROM places WHERE ST_DWithin(globe, 'POINT(10 10)', 400000)$$);
