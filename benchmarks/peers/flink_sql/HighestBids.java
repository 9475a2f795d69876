import java.util.ArrayList;
import java.util.List;
import org.apache.flink.table.functions.AggregateFunction;

/** Every bid that ties for the highest price. A window's Top-N drops ties, and a join would store every bid. */
public class HighestBids extends AggregateFunction<List<HighestBids.Bid>, HighestBids.Highest> {
    public static class Bid {
        public long auction;
        public long bidder;
        public long price;
        public long dateTime;
        public String extra;
    }

    public static class Highest {
        public List<Bid> bids = new ArrayList<>();

        void offer(Bid bid) {
            if (!bids.isEmpty() && bid.price > bids.get(0).price) {
                bids.clear();
            }
            if (bids.isEmpty() || bid.price == bids.get(0).price) {
                bids.add(bid);
            }
        }
    }

    @Override
    public Highest createAccumulator() {
        return new Highest();
    }

    public void accumulate(Highest highest, Long auction, Long bidder, Long price, Long dateTime, String extra) {
        Bid bid = new Bid();
        bid.auction = auction;
        bid.bidder = bidder;
        bid.price = price;
        bid.dateTime = dateTime;
        bid.extra = extra;
        highest.offer(bid);
    }

    public void merge(Highest highest, Iterable<Highest> others) {
        others.forEach(other -> other.bids.forEach(highest::offer));
    }

    @Override
    public List<Bid> getValue(Highest highest) {
        return highest.bids;
    }
}
